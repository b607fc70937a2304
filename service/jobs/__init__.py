"""Work that is kept off the event loop: fits in worker processes, and heavy requests in helper processes."""
