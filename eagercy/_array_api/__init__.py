"""The Array API standard, as a layer over the ops."""
