"""Plans: pairing a source with a target, checking everything, and only then loading."""
