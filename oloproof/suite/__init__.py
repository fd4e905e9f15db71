"""Read and check the config, the policies and the dataset."""
