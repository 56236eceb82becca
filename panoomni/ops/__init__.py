"""Sparse convolution and Gaussian splatting: a torch path for any device, and spconv and gsplat on CUDA."""
