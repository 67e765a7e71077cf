"""graphc against its peers (`python -m benchmarks`) and its targets (`benchmarks.targets`)."""
