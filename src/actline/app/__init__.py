"""The labelling page: `server` answers it, `folder` stores its edits, and `rounds` trains."""
