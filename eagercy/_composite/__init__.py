"""Functions that are written with control flow and custom rules, as users would write them."""
