"""R's formula notation, through a closed grammar: nothing in a formula is ever run."""
