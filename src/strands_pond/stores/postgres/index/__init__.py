"""The search index, in the pond's own schema. Whichever host searches next brings it up to date."""
