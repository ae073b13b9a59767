"""What the pictures of several lessons share."""
