"""From blocks and a family to θ. No solver knows which family it is fitting."""
