"""The parts that meshes play in a scene, and how to tell them from the names in a Sweet Home 3D catalogue."""

import math
import re
from dataclasses import dataclass

from panoomni.data.nyu40 import NYU40_IDS

ROOM_CLASSES = tuple(NYU40_IDS)
STREET_CLASSES = ("car", "truck", "bus", "pedestrian", "cyclist", "bicycle", "motorcycle")
SHAPE_CLASSES = ("cart", "kiosk", "pew")
# 0 is the sky. Up to 40 they are NYU40's, as in Structured3D.
SEMANTIC_IDS = {
    **NYU40_IDS,
    "wall": 1, "floor": 2, "door": 8, "window": 9, "shelves": 10, "picture": 11, "curtain": 16, "rug": 20,
    "ceiling": 22, "tv": 25, "nightstand": 32, "toilet": 33, "appliance": 39, "prop": 40,
    "counter": 12, "blinds": 13, "pillow": 18, "mirror": 19, "clothes": 21, "books": 23, "towel": 27, "shower": 28,
    "box": 29, "whiteboard": 30, "person": 31, "stairs": 38, "radiator": 39,
    "ground": 41, "building": 42, "vegetation": 43,
    **{name: 44 + index for index, name in enumerate((*STREET_CLASSES, *SHAPE_CLASSES))},
}  # fmt: skip
FIRST_OWN_ID = 100


@dataclass(frozen=True)
class Role:
    """What a mesh is in the labels (`kind`), how it is repainted, and which catalogue entries play it."""

    kind: str
    finish: str
    names: str
    heights_m: tuple[float, float] = (0, math.inf)
    longest_m: float = math.inf
    hangs: bool = False


_TABLE = (
    r"(?!.*(bedside|changing|dressing|desk|pool|football|children|bar|technical|trestles)).*table( with tablecloth)?"
)
_LAMP = r"(desk |little |pedestal vase |pendant |ceiling |chandelier )?lamp|hanging light"
ROLES = {
    "bed": Role("bed", "cloth", r"(child |bunk |iron |captain's |hospital )?bed"),
    "chair": Role("chair", "cloth", r"(?!.*(child|baby|bar|beach|deck|relax|ryokan|wheel)).*chair( with cushion)?"),
    "sofa": Role("sofa", "cloth", r"(?!opened).*(sofa|couch).*"),
    "table": Role("table", "wood", _TABLE, (0.6, 0.95)),
    "coffee_table": Role("table", "wood", _TABLE, (0.3, 0.6), 1.6),
    "desk": Role("desk", "wood", r"(wooden )?desk( table)?|table on trestles|dressing table"),
    "dresser": Role("dresser", "wood", r"dresser with drawers|chest|drawers cabinet|changing table"),
    "nightstand": Role("nightstand", "wood", r"bedside table"),
    "cabinet": Role("cabinet", "wood", r"wardrobe|cupboard|(television|high|filing) cabinet|tv stand"),
    "counter": Role("cabinet", "wood", r"(small )?lower cabinet"),
    "wall_cabinet": Role("cabinet", "wood", r"(small )?upper (shelves )?cabinet|glass door cabinet", hangs=True),
    "fridge": Role("fridge", "wood", r"(large )?fridge|refrigerator|chest freezer"),
    "sink": Role("sink", "", r"washbasin|(double )?vanity|sink( cabinet)?|small lavatory"),
    "table_lamp": Role("lamp", "cloth", _LAMP, (0.25, 0.9)),
    "floor_lamp": Role("lamp", "cloth", _LAMP, (0.9, 2.2)),
    "hanging_lamp": Role("lamp", "cloth", _LAMP, hangs=True),
    "bathtub": Role("bathtub", "", r"(island )?bath|corner bathtub"),
    "toilet": Role("toilet", "", r"toilets unit|bidet"),
    "shelves": Role("shelves", "wood", r"(full )?bookcase|(vertical )?shelves"),
    "tv": Role("tv", "", r"(wall flat )?tv( 16:9)?|screen"),
    "appliance": Role("appliance", "", r"(clothes )?washing machine|dryer machine|cooker|(large )?stove"),
    "floor_prop": Role(
        "prop",
        "",
        r".*(plant|cardboard box|trash can|basket)|yucca|suitcase|backpack|puff|stool|crate|dustbin",
        (0.25, 2),
        1.2,
    ),
    "table_prop": Role(
        "prop",
        "",
        r"vase|book|laptop|bowl.*|.*bottle|teapot|coffee (mug|maker)|toaster|microwave|phone|radio|tulips|teddy bear",
        (0, 0.6),
        0.6,
    ),
    "car": Role("car", "lacquer", r"chevrolet|concept sedan \d+|(ford|peugeot|renault|seat|vw) .*|suv|smart car"),
    "truck": Role("truck", "lacquer", r"truck|van"),
    "bus": Role("bus", "lacquer", r"(city )?bus"),
    "pedestrian": Role("pedestrian", "clothes", r"(holding )?(fe)?male|boy|girl", (1.2, 2.1)),
    "bicycle": Role("bicycle", "lacquer", r"bicycle|bike"),
    "motorcycle": Role("motorcycle", "lacquer", r"scooter|yamaha .*|motorbike", (1, 1.6)),
    "tree": Role("vegetation", "", r"acacia|cypress|poplar|pine|palm tree|.* (maple|beech)", (2, 30)),
    "bush": Role("vegetation", "", r"bush|(high )?hedge"),
    "pole": Role("prop", "", r"street (lamp|light)|classic lamppost|park light"),
    "street_prop": Role(
        "prop", "", r"(painted|concrete) bench|.*trashcan|fire hydrant|cone|mailbox|recycling bin|barrel|pallet|fence"
    ),
    # An entry takes the first role that fits, so a new role goes last and leaves the others' held-out meshes alone.
    "wall_lamp": Role("lamp", "", r"wall (lamp artwork|light|spotlight)|porch light|outdoor lamp", hangs=True),
    "ceiling_lamp": Role("lamp", "", r"fluorescent light|track lights", hangs=True),
    # These end in "prop" so that a user's folder named "door" or "plant" still makes a class of their own.
    "plant_prop": Role(
        "prop", "", r"ficus|spathiphyllum|orchids|flowers|white lily|bonsai tree|bamboo|little plant|vase", (0.15, 1)
    ),
    "kitchen_prop": Role(
        "prop",
        "",
        r"blender|bread box|coffee (machine|press)|espresso kettle|kitchen (scale|tools)|knife stand|large pan|mixer"
        r"|paper towel holder|utensils pot|oil servers|spice tower|apples|small oven|milk",
    ),
    "dining_prop": Role("prop", "", r"plate.*|(beer )?glass|cup|candle|bread|tray"),
    "desk_prop": Role(
        "prop", "", r"apple i(book|mac).*|inkjet printer.*|letter tray|penbox|tablet|wireless phone|newspaper"
    ),
    "shelf_prop": Role(
        "prop", "", r"frame .*|old jar|mini stereo|speaker|dvd player|aquarium|table fan|folded clothes|handbag|hat"
    ),
    "loose_prop": Role(
        "prop",
        "",
        r"sneakers|slippers|briefcase|soccer ball|rocking horse|tricycle|doll house|electric guitar|broom|stroller"
        r"|clothes horse|(small )?step ladder|dog|cat|extinguisher|umbrella|wood logs",
        longest_m=1,
    ),
    "large_prop": Role(
        "prop", "", r"upright piano|clothes rack|white board|treadmill|indoor bike|water cooler|furnace|fireplace"
    ),
    "door_prop": Role("door", "wood", r"(exterior |double |glass |elevator )?door( with panes)?"),
    "radiator_prop": Role("radiator", "", r"radiator"),
    "towel_prop": Role("prop", "cloth", r"towel rack|toilet paper dispenser"),
    "wall_prop": Role("prop", "", r"cuckoo clock|wall hanger|hanging clothes"),
    "high_wall_prop": Role(
        "prop",
        "",
        r"air conditioning - internal unit|dart game|.* water heater|emergency sign|intercom.*",
        hangs=True,
    ),
}


def catalogue_role(name: str, size_m: tuple[float, float, float], elevation_m: float) -> str | None:
    """The role of a catalogue entry with this name, length, width and height, and height off the floor."""
    for key, role in ROLES.items():
        fits = role.heights_m[0] <= size_m[2] < role.heights_m[1] and max(size_m[:2]) <= role.longest_m
        if fits and role.hangs == (elevation_m > 1.2) and re.fullmatch(role.names, name.lower()):
            return key
    return None
