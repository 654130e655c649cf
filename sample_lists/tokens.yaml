# A blend of two corpora of uint16 tokens, in flat files under $TOKENS as nanoGPT and Megatron-LM write them.
data_reader:
  mini_batch_size: 512
  reader:
    - name: raw
      role: train
      <<: &sequences
        stored: {dtype: "<u2"}
        sample: window
        window: {every: 2048}
        fields:
          tokens: {path: data, offsets: "0:2049"}    # the inputs are [:, :-1], and the targets [:, 1:]
      last_batch: drop
      mix:
        - {data_filename: $TOKENS/web.bin, weight: 0.7}
        - {data_filename: $TOKENS/code.bin, weight: 0.3}
    - name: raw
      role: validate
      <<: *sequences
      data_filename: $TOKENS/val.bin
      last_batch: pad
