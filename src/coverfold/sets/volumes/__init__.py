"""The volumes of sets, and other integrals over them."""
