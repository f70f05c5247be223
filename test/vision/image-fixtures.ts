// Small JPEGs of 19 x 11 pixels that Pillow wrote, each with the start of the SHA-256 of the RGB that it reads back.

const jpeg = (digest: string, base64: string) => ({ digest, bytes: new Uint8Array(Buffer.from(base64, "base64")) });

export const JPEGS = {
  baseline: jpeg(
    "2259419e7afce27b",
    `/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAAgGBgcGBQgHBwcJCQgKDBQNDAsLDBkSEw8UHRofHh0aHBwgJC4nICIsIxwcKDcpLDAxNDQ0Hyc5PTgy
    PC4zNDL/2wBDAQkJCQwLDBgNDRgyIRwhMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjL/wAARCAALABMD
    ASIAAhEBAxEB/8QAFwAAAwEAAAAAAAAAAAAAAAAAAAYHBf/EACQQAAEDAgUFAQAAAAAAAAAAAAIAAQMEBQYREiNxISIxQVGh/8QAFQEBAQAAAAAA
    AAAAAAAAAAAABQb/xAAhEQABBAIABwAAAAAAAAAAAAABAAIDBQQhBhEVQVFh8P/aAAwDAQACEQMRAD8An9vw0URiYBk/HlOltw6M4MQx5P7b4tyj
    poem2KZLXBGFRHpBmzJmfhB1XF+ThTCI7Y47Hj2Pto2puZXAHulwMLdjbf4hVMKaHQ22KFfdXkVc29m5L//Z`,
  ),
  progressive: jpeg(
    "f0916c1feea207db",
    `/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAAgGBgcGBQgHBwcJCQgKDBQNDAsLDBkSEw8UHRofHh0aHBwgJC4nICIsIxwcKDcpLDAxNDQ0Hyc5PTgy
    PC4zNDL/2wBDAQkJCQwLDBgNDRgyIRwhMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjL/wgARCAALABMD
    ASEAAhEBAxEB/8QAFwABAQEBAAAAAAAAAAAAAAAAAAUEBv/EABcBAAMBAAAAAAAAAAAAAAAAAAIFBgP/2gAMAwEAAhADEAAAAeftbluNHKlAx9hU
    tv/EABsQAAICAwEAAAAAAAAAAAAAAAABAgMEERIU/9oACAEBAAEFAq8bRXj7PKQiipLrlH//xAAYEQADAQEAAAAAAAAAAAAAAAAAAQQCQf/aAAgB
    AwEBPwGajoqiPTFpn//EABsRAAICAwEAAAAAAAAAAAAAAAABAgMFEROB/9oACAECAQE/AcbkNN0vw7kZyjYmjbP/xAAWEAEBAQAAAAAAAAAAAAAA
    AAAAMQH/2gAIAQEABj8CREYj/8QAGhABAQEAAwEAAAAAAAAAAAAAAQARITFBUf/aAAgBAQABPyFEIRnSHCfChYHsY9L/2gAMAwEAAgADAAAAED4S
    /8QAGBEAAwEBAAAAAAAAAAAAAAAAAAExESH/2gAIAQMBAT8Qno4UYVMNP//EAB4RAAIBAwUAAAAAAAAAAAAAAAABESExcUFhgZGx/9oACAECAQE/
    EJg3rlquq8MzGnw016bx/8QAHBAAAwACAwEAAAAAAAAAAAAAAAERIXExQVHB/9oACAEBAAE/EIt3rkQ4H2vDH+DCCKKqJ6Jof//Z`,
  ),
  grey: jpeg(
    "e937bd09452a56f5",
    `/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAAgGBgcGBQgHBwcJCQgKDBQNDAsLDBkSEw8UHRofHh0aHBwgJC4nICIsIxwcKDcpLDAxNDQ0Hyc5PTgy
    PC4zNDL/wAALCAALABMBAREA/8QAFwABAAMAAAAAAAAAAAAAAAAABgEFB//EACQQAAEDAgUFAQAAAAAAAAAAAAIAAQMEBQYREiNxISIxQVGh/9oA
    CAEBAAA/AM/t+GiiMTAMn48ppbcOjODEMeT+2+K9DC3Y23+KKOmh6bYpJa4IwqI9IM2ZMz8JgFNDobbFf//Z`,
  ),
};

export function jpegSegment(marker: number, data: Uint8Array): Uint8Array {
  return Buffer.concat([Uint8Array.of(0xff, marker, (data.length + 2) >> 8, data.length + 2), data]);
}

export function withSegments(file: Uint8Array, ...segments: Uint8Array[]): Uint8Array {
  return Buffer.concat([file.subarray(0, 2), ...segments, file.subarray(2)]);
}

/** With other bytes at an offset into the data of the first such segment. */
export function patchedJpeg(file: Uint8Array, marker: number, offset: number, bytes: number[]): Uint8Array {
  const copy = Buffer.from(file);
  copy.set(bytes, copy.indexOf(Uint8Array.of(0xff, marker)) + 4 + offset);
  return copy;
}

/** EXIF with that one tag. */
export function exif(orientation: number): Uint8Array {
  return Uint8Array.of(77, 77, 0, 42, 0, 0, 0, 8, 0, 1, 1, 0x12, 0, 3, 0, 0, 0, 1, 0, orientation, 0, 0, 0, 0, 0, 0);
}
