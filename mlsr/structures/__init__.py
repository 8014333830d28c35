"""Expression trees: enumeration, equivalence, growth, opcodes and SymPy. Knows no data frame."""
