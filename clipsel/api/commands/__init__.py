"""One module for each command. What they share lies in the package above."""
