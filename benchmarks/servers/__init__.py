"""What the serving benchmark needs: the servers, the requests, and the load."""
