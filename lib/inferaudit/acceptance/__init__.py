"""Draft-model acceptance by context depth, and the paired comparison of two arms."""
