"""Ranking the methods of a hand-off study on quality and cost."""
