"""From a file of mixed columns, as people save it, to arrays of numbers."""
