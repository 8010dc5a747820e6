"""onnxruntime-web and TensorFlow.js in headless Chromium."""
