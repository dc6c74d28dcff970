task: TASK
dataset_path: json
dataset_kwargs:
  # Resolved beside this file, so that the folder can move.
  data_files: !function clevr_implicit_task.DATA_FILES
test_split: SPLIT
output_type: generate_until
doc_to_visual: !function clevr_implicit_task.doc_to_visual
doc_to_text: !function clevr_implicit_task.doc_to_text
doc_to_target: bbox
process_results: !function clevr_implicit_task.process_results
generation_kwargs:
  max_new_tokens: 64
  do_sample: false
metric_list:
  - metric: accuracy
    aggregation: mean
    higher_is_better: true
  - metric: mean_iou
    aggregation: mean
    higher_is_better: true
  - metric: parse_failures
    aggregation: mean
    higher_is_better: false
metadata:
  version: 1
