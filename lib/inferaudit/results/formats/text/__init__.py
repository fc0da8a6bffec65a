"""Results as clients print them, and the text around them."""
