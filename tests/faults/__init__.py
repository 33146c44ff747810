"""Make each store, log and disk call of `run`, `fetch` and `destroy` fail, and check the result."""
