"""The path under which the manual of version 0.1.0 lists `nasrun.SearchResult`."""
