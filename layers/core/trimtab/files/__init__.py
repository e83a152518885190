"""Reading users' fleet and demand files, and explaining what is wrong with them."""
