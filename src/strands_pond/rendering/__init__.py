"""A transcript as HTML, for the viewer and the export alike. Stored text stays text."""
