"""Grade one answer to one case. One file a type; `table.py` lists them."""
