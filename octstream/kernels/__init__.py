"""What the numerical code is written with: compiler options, vectors, planes, filters and threads."""
