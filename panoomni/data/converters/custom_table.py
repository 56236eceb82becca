"""The user's own table of boxes. docs/own-data.md describes it."""

from panoomni.io.rows import FRAME_COLUMNS, Table

BOX_COLUMNS = ("x_m", "y_m", "z_m", "length_m", "width_m", "height_m")
BOXES = Table(
    columns=("image", "class", *BOX_COLUMNS, "yaw_deg", "yaw_rad", "split", *FRAME_COLUMNS),
    keys=({"image", "class"},),
    needs=f"the columns image, class, {', '.join(BOX_COLUMNS)} and yaw_deg",
    sensitive=r"yaw|pitch|roll|tilt|cam(era)?[\W_]*h",
)
