"""What a case file may ask for. Each is checked before anything of that size is allocated."""

FILE_BYTES = 64 << 20
#: Comments and trailing commas need the JSON5 parser, which is hundreds of times slower.
LENIENT_CHARACTERS = 1 << 20
NESTING = 32
EXPRESSION_CHARACTERS = 2000
TENSOR_BYTES = 4 << 30
RANK = 32
