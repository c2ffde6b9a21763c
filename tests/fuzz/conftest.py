collect_ignore = ["fuzz.py", "seeds.py"]  # the fuzzer is run by hand; its finds are tests
