"""Predicted points, with their intervals and doubts, and the search among them."""
