"""The only importer of the engines: adapters, buffers, pipelines, the queue and the timer."""
