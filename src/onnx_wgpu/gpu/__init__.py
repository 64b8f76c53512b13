"""The only importer of wgpu: adapters, buffers, pipelines, the queue and the timer."""
