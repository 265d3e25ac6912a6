"""`--dtype`: moves a graph between float32 and float16."""
