"""What several workers or machines share: a store, a salt and one leader."""
