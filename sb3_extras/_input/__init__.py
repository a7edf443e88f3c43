"""What users type for the commands: YAML files, and the names and values in them."""
