"""`compile(..., verify=True)`: checks the first run of each graph against ATen."""
