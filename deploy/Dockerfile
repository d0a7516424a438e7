# docker build -f deploy/Dockerfile -t llm-cluster .
# docker run -p 8080:8080 --shm-size 1g -v /models/bloom:/opt/ml/model:ro llm-cluster serve
#
# That is also how SageMaker starts it. For GPUs, give BUILDER a Debian or Ubuntu image that has the CUDA Toolkit
# and NCCL, RUNTIME one of the same release, and BUNDLE_FLAGS=--cuda.
ARG BUILDER=debian:12-slim
ARG RUNTIME=debian:12-slim

FROM ${BUILDER} AS builder
ARG BUNDLE_FLAGS=
COPY . /source
RUN /source/deploy/bundle.sh ${BUNDLE_FLAGS} /tmp/bundle.tar.gz \
    && mkdir /opt/llm-cluster \
    && tar -xzf /tmp/bundle.tar.gz -C /opt/llm-cluster --strip-components=1

FROM ${RUNTIME}
COPY --from=builder /opt/llm-cluster /opt/llm-cluster
ENV PATH=/opt/llm-cluster/bin:$PATH \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true
EXPOSE 8080
ENTRYPOINT ["llm-cluster"]
CMD ["serve"]
