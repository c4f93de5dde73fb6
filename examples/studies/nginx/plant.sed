# The planted bug: nothing stops `/..` at the start of the path, so the parser runs on below its buffer.
s/(u < r->uri.data)/(0)/
