"""The entry points, which sit above the layers and join them."""
