"""Whole programs, each written the way that its library's users would write it."""
