"""Detection annotations: Pascal VOC, COCO, YOLO and box CSV."""
