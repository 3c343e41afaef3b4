"""The estimators: thin scikit-learn shells, each in a file named after its class."""
