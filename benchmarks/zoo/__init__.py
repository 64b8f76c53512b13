"""The models that the benchmarks and the tests run: downloaded, exported or made of noise."""
