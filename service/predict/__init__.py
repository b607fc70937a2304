"""From a request's body to a prediction's reply: on the event loop in batches, or in a lane if it is costly."""
