"""Only the module paths that saved files name. The classes live elsewhere."""
