# The built-in shape of each role. A part is "solid paint x0 x1 y0 y1 z0 z1" in its object's box: x and y run from
# -1 to 1 with +x in front, and z from 0 to 1. A part that lies wholly to the left has a twin on the right.
bed:
  size_m: [2.1, 1.55, 0.95]
  parts:
    - box dark -1 1 -1 1 0 .3
    - box main -.95 .98 -.97 .97 .3 .55
    - box dark -1 -.95 -1 1 0 1
    - ball pale -.92 -.5 .08 .85 .5 .7
chair:
  size_m: [0.52, 0.48, 0.9]
  parts:
    - box main -1 1 -1 1 .45 .52
    - box main -1 -.82 -1 1 .6 1
    - box dark .8 1 .8 1 0 .45
    - box dark -1 -.8 .8 1 0 .6
sofa:
  size_m: [0.9, 1.9, 0.82]
  parts:
    - box main -1 1 -1 1 .08 .52
    - box main -1 -.5 -1 1 .5 1
    - box main -1 1 .82 1 0 .75
table:
  size_m: [0.85, 1.4, 0.75]
  parts:
    - box main -1 1 -1 1 .93 1
    - box main .8 .95 .85 .95 0 .93
    - box main -.95 -.8 .85 .95 0 .93
coffee_table:
  size_m: [0.6, 1.1, 0.44]
  parts:
    - box main -1 1 -1 1 .93 1
    - box main .8 .95 .85 .95 0 .93
    - box main -.95 -.8 .85 .95 0 .93
desk:
  size_m: [0.65, 1.3, 0.75]
  parts:
    - box main -1 1 -1 1 .94 1
    - box main -1 .9 -1 -.35 0 .94
    - box main -1 1 .94 1 0 .94
    - box dark .9 1 -.85 -.5 .7 .74
dresser:
  size_m: [0.48, 1.2, 0.85]
  parts:
    - box main -1 .94 -1 1 0 1
    - box dark .94 1 -.4 .4 0.2 0.23
    - box dark .94 1 -.4 .4 0.5 0.53
    - box dark .94 1 -.4 .4 0.8 0.83
nightstand:
  size_m: [0.42, 0.46, 0.5]
  parts:
    - box main -1 .94 -1 1 0 1
    - box dark .94 1 -.4 .4 0.2 0.23
    - box dark .94 1 -.4 .4 0.5 0.53
    - box dark .94 1 -.4 .4 0.8 0.83
cabinet:
  size_m: [0.58, 1.3, 2.0]
  parts:
    - box main -1 .94 -1 1 0 1
    - box main .94 .97 .02 .97 .05 .98
    - box dark .97 1 .08 .14 .45 .6
counter:
  size_m: [0.6, 0.8, 0.88]
  parts:
    - box main -1 .94 -1 1 0 1
    - box main .94 .97 .02 .97 .05 .98
    - box dark .97 1 .08 .14 .45 .6
wall_cabinet:
  size_m: [0.35, 0.8, 0.7]
  parts:
    - box main -1 .94 -1 1 0 1
    - box main .94 .97 .02 .97 .05 .98
    - box dark .97 1 .08 .14 .45 .6
fridge:
  size_m: [0.68, 0.68, 1.75]
  parts:
    - box pale -1 .92 -1 1 0 1
    - box dark .9 .93 -1 1 .63 .64
    - box dark .92 1 -.8 -.72 .4 .8
sink:
  size_m: [0.48, 0.6, 0.95]
  parts:
    - post pale -.7 0 -.3 .3 0 .75
    - ball pale -1 1 -1 1 .68 .9
    - post dark -.85 -.7 -.06 .06 .8 1
table_lamp:
  size_m: [0.28, 0.28, 0.48]
  parts:
    - post dark -.6 .6 -.6 .6 0 .04
    - post dark -.1 .1 -.1 .1 0 .7
    - post main -1 1 -1 1 .68 1
floor_lamp:
  size_m: [0.4, 0.4, 1.55]
  parts:
    - post dark -.6 .6 -.6 .6 0 .04
    - post dark -.1 .1 -.1 .1 0 .7
    - post main -1 1 -1 1 .68 1
hanging_lamp:
  size_m: [0.42, 0.42, 0.6]
  parts:
    - post dark -.04 .04 -.04 .04 .4 1
    - ball main -1 1 -1 1 0 .5
wall_lamp:
  size_m: [0.2, 0.18, 0.28]
  parts:
    - box dark -1 -.85 -.4 .4 0 .5
    - box dark -.9 .2 -.08 .08 .18 .25
    - post dark .1 .3 -.1 .1 .2 .5
    - post pale -.6 1 -1 1 .45 1
ceiling_lamp:
  size_m: [0.38, 0.38, 0.13]
  parts:
    - post dark -1 1 -1 1 .75 1
    - ball pale -.92 .92 -.92 .92 0 1
bathtub:
  size_m: [0.75, 1.7, 0.58]
  parts:
    - box pale -1 1 -1 1 0 .25
    - box pale .8 1 -1 1 0 1
    - box pale -1 -.8 -1 1 0 1
    - box pale -1 1 .9 1 0 1
toilet:
  size_m: [0.68, 0.38, 0.76]
  parts:
    - box pale -1 -.45 -1 1 .4 1
    - post pale -.6 1 -1 1 .35 .55
    - post pale -.8 .6 -.6 .6 0 .35
shelves:
  size_m: [0.32, 0.9, 1.8]
  parts:
    - box main -1 -.9 -1 1 0 1
    - box main -1 1 .95 1 0 1
    - box main -1 1 -1 1 0 0.02
    - box main -1 1 -1 1 0.25 0.27
    - box main -1 1 -1 1 0.5 0.52
    - box main -1 1 -1 1 0.75 0.77
    - box main -1 1 -1 1 0.98 1.0
tv:
  size_m: [0.2, 0.95, 0.62]
  parts:
    - box glass -.2 .2 -1 1 .1 1
    - box dark -1 1 -.3 .3 0 .1
appliance:
  size_m: [0.6, 0.6, 0.85]
  parts:
    - box pale -1 .9 -1 1 0 1
    - ball glass .7 1 -.6 .6 .3 .72
floor_prop:
  size_m: [0.45, 0.45, 0.9]
  parts:
    - post main -.55 .55 -.55 .55 0 .35
    - ball leaf -1 1 -1 1 .3 1
table_prop:
  size_m: [0.14, 0.14, 0.24]
  parts:
    - ball cloth -1 1 -1 1 0 .7
    - post cloth -.4 .4 -.4 .4 .6 1
car:
  size_m: [4.2, 1.78, 1.48]
  parts:
    - box main -1 .99 -.98 .98 .16 .62
    - box glass -.7 .35 -.85 .85 .62 .95
    - box main -.7 .35 -.86 .86 .95 1
    - wheel dark .47 .77 .75 1 0 .43
    - wheel dark -.75 -.45 .75 1 0 .43
    - box pale .98 1 .5 .9 .45 .55
    - box red -1.01 -.99 .5 .9 .48 .58
truck:
  size_m: [6.4, 2.3, 2.9]
  parts:
    - wheel dark .55 .8 .75 1 0 .3
    - wheel dark -.75 -.5 .75 1 0 .3
    - box pale -1 .45 -1 1 .25 1
    - box main .5 .99 -.95 .95 .15 .8
    - box glass .75 1 -.96 .96 .5 .72
bus:
  size_m: [11.5, 2.55, 3.1]
  parts:
    - wheel dark .55 .8 .75 1 0 .3
    - wheel dark -.75 -.5 .75 1 0 .3
    - box main -1 .99 -.98 .98 .12 1
    - box glass -.95 1 -.99 .99 .48 .82
pedestrian:
  size_m: [0.32, 0.56, 1.72]
  parts:
    - post cloth -.5 .5 .05 .6 0 .5
    - post pale -.75 .75 -.68 .68 .48 .85
    - post pale -.3 .3 .68 1 .45 .82
    - ball skin -.55 .7 -.3 .3 .86 1
    - box dark -.5 1 .1 .55 0 .04
bicycle:
  size_m: [1.72, 0.55, 1.0]
  parts:
    - wheel dark .25 1 -.1 .1 0 .65
    - wheel dark -1 -.25 -.1 .1 0 .65
    - box dark .45 .5 -1 1 .95 1
    - box main .45 .52 -.1 .1 .4 .95
    - box main -.6 .5 -.08 .08 .6 .67
    - box dark -.4 -.15 -.2 .2 .85 .9
    - box main -.3 -.25 -.08 .08 .3 .85
motorcycle:
  size_m: [2.0, 0.72, 1.15]
  parts:
    - wheel dark .25 1 -.1 .1 0 .65
    - wheel dark -1 -.25 -.1 .1 0 .65
    - box dark .45 .5 -1 1 .95 1
    - box main .45 .52 -.1 .1 .4 .95
    - ball main -.85 .7 -.6 .6 .25 .8
tree:
  size_m: [3.5, 3.5, 6.5]
  parts:
    - post main -.08 .08 -.08 .08 0 .5
    - ball leaf -1 1 -1 1 .35 1
bush:
  size_m: [1.2, 1.5, 1.1]
  parts:
    - ball leaf -1 1 -1 1 0 1
pole:
  size_m: [1.2, 0.25, 6.0]
  parts:
    - post dark -1 -.75 -.6 .6 0 1
    - box pale -1 1 -1 1 .98 1
street_prop:
  size_m: [0.55, 0.55, 0.9]
  parts:
    - post cloth -.9 .9 -.9 .9 0 .9
    - post dark -1 1 -1 1 .9 1
cart:
  size_m: [2.4, 1.3, 1.3]
  parts:
    - box red -.98 .98 -1 1 0 .6
    - box red -.98 0 -1 1 .6 1
    - box yellow .98 1 -1 1 0 .6
    - box dark -1 -.98 -1 1 0 1
kiosk:
  size_m: [1.0, 1.0, 2.1]
  parts:
    - box blue -.8 .8 -.8 .8 0 .9
    - box blue -1 1 -1 1 .9 1
    - box yellow .8 .82 -.8 .8 0 .9
    - box dark -.82 -.8 -.8 .8 0 .9
pew:
  size_m: [0.8, 1.8, 1.0]
  parts:
    - box green -.98 .98 -1 1 0 .5
    - box green -.98 -.5 -1 1 .5 1
    - box yellow .98 1 -1 1 0 .5
    - box dark -1 -.98 -1 1 0 1
