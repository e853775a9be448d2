"""The usual script: lists a bucket with boto3, fetches one image after another, and writes 16 TFRecord files."""

import os
import sys

import boto3
import simplejpeg
import tensorflow as tf


def main(bucket: str, prefix: str, output: str) -> None:
    client = boto3.client("s3")
    pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    keys = [each["Key"] for page in pages for each in page["Contents"]]
    classes = {name: number for number, name in enumerate(sorted({key.split("/")[-2] for key in keys}))}
    os.makedirs(output)
    writers = [tf.io.TFRecordWriter(f"{output}/train-{shard:05d}-of-00016.tfrecord") for shard in range(16)]
    for number, key in enumerate(keys):
        data = client.get_object(Bucket=bucket, Key=key)["Body"].read()
        height, width = simplejpeg.decode_jpeg_header(data)[:2]
        example = tf.train.Example()
        features = example.features.feature
        features["image/encoded"].bytes_list.value.append(data)
        features["image/filename"].bytes_list.value.append(key.encode())
        features["image/height"].int64_list.value.append(height)
        features["image/width"].int64_list.value.append(width)
        features["image/class/label"].int64_list.value.append(classes[key.split("/")[-2]])
        writers[number % len(writers)].write(example.SerializeToString())
    for writer in writers:
        writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
