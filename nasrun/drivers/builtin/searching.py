from nasrun.drivers.search.run import SearchResult

__all__ = ["SearchResult"]
