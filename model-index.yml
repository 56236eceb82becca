Import:
  - configs/omniact3d/metafile.yml
  - configs/panogsdet/metafile.yml
