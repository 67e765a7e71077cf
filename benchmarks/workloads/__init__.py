"""One module per workload; `benchmarks.workload` says what each defines."""
