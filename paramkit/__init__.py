"""One set of rules for model parameters, on the real parameter types of six frameworks."""
