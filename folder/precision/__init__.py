"""`--dtype`: gives a graph another float type, wherever that type is enough."""
